source("tests/reference/common.R")
suppressMessages(library(emmeans))

warpbreaks <- dataset("warpbreaks")[-(1:4), ]
exact <- glm.control(epsilon = 1e-14, maxit = 100)
fits <- list(
  log = lm(log(breaks) ~ wool + tension, warpbreaks),
  log2 = lm(log2(breaks) ~ wool + tension, warpbreaks),
  log10 = lm(log10(breaks) ~ wool + tension, warpbreaks),
  log1p = lm(log(more) ~ wool + tension, transform(warpbreaks, more = breaks + 1)),
  poisson = glm(breaks ~ wool + tension, poisson, warpbreaks, control = exact),
  logit = glm(breaks > 25 ~ wool + tension, binomial, warpbreaks, control = exact)
)
# The estimate, its standard error and its interval. df comes between them.
numbers <- function(table) unname(as.matrix(table[, ncol(table) - c(4, 3, 1, 0)]))

answers <- function(fit) {
  means <- emmeans(fit, "tension", type = "response")
  ratios <- pairs(means, reverse = TRUE)
  list(
    means = numbers(confint(means)), ratios = numbers(confint(ratios)), p = summary(ratios, type = "link")$p.value,
    differences = numbers(confint(pairs(regrid(means), reverse = TRUE)))
  )
}
found <- lapply(fits, answers)
found$log1p$means[, -2] <- found$log1p$means[, -2] - 1
store("ratios", found)
