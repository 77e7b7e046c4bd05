source("tests/reference/common.R")

# sandwich gives each of the three terms a factor of its own, so these are stored without any.
plain <- function(fit, cluster) {
  unname(sandwich::vcovCL(fit, cluster = cluster, type = "HC0", cadjust = FALSE))
}
each_way <- function(fit, data, a, b) {
  list(both = plain(fit, data[c(a, b)]), first = plain(fit, data[a]), second = plain(fit, data[b]))
}

cars <- dataset("mtcars")
births <- dataset("birthwt")
exact <- glm.control(epsilon = 1e-14)
store("two_way", list(
  ols = each_way(lm(mpg ~ wt + qsec, cars, weights = drat), cars, "carb", "hp"),
  logit = each_way(glm(low ~ lwt + smoke, binomial, births, control = exact), births, "age", "ftv"),
  poisson = each_way(glm(ftv ~ smoke + ht, poisson, births, control = exact), births, "age", "lwt")
))
