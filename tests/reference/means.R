source("tests/reference/common.R")
suppressMessages(library(emmeans))

birthwt <- dataset("birthwt")
birthwt$race <- factor(birthwt$race)
birthwt$smoke <- factor(birthwt$smoke)
exact <- glm.control(epsilon = 1e-14, maxit = 100)
fits <- list(
  ols = lm(bwt ~ race * lwt + smoke + ptl + offset(log(age)), birthwt),
  logit = glm(low ~ race * lwt + smoke + ptl + offset(log(age)), binomial, birthwt, control = exact)
)
# The estimate, its standard error and its interval. df comes between them.
numbers <- function(table) unname(as.matrix(table[, ncol(table) - c(4, 3, 1, 0)]))

answers <- function(fit) {
  grid <- emmeans(fit, ~ race | smoke * lwt, at = list(lwt = c(100, 150)), cov.keep = character(0))
  aged <- emmeans(fit, ~ race, at = list(ptl = 1), offset = log(30))
  on_scale <- function(means, compared, type) list(
    means = numbers(confint(means, type = type)),
    pairs = numbers(confint(pairs(compared, reverse = TRUE))),
    p = summary(pairs(compared, reverse = TRUE))$p.value
  )
  both <- function(means) list(
    link = on_scale(means, means, "link"), response = on_scale(means, regrid(means), "response")
  )
  list(grid = both(grid), aged = both(aged))
}
store("means", lapply(fits, answers))
