# Means, pairs and marginal effects of every family, with an offset, on a grid and on each scale.
source("tests/reference/common.R")
suppressMessages({library(MASS); library(emmeans); library(sandwich)})

births <- transform(dataset("birthwt"), race = factor(race), smoke = factor(smoke))
exact <- glm.control(epsilon = 1e-14, maxit = 100)
of <- function(response) reformulate("race * lwt + smoke + offset(log(age))", response)
# Fitted twice, since glm takes its covariance from the weights of the last step but one.
fit_glm <- function(response, family) {
  arguments <- list(of(response), family, births, control = exact)
  do.call("glm", c(arguments, list(start = coef(do.call("glm", arguments)))))
}
fits <- list(
  ols = lm(of("bwt"), births),
  logit = fit_glm("low", binomial),
  probit = fit_glm("low", binomial("probit")),
  poisson = fit_glm("ftv", poisson),
  quasi_poisson = fit_glm("ftv", quasipoisson),
  negative_binomial = glm.nb(of("ftv"), births, control = glm.control(1e-12, 100))
)

# The estimate, its standard error and its interval. df comes between them.
numbers <- function(table) unname(as.matrix(table[, ncol(table) - c(4, 3, 1, 0)]))

means_and_pairs <- function(fit, covariance, df) {
  grid <- emmeans(fit, ~ race | lwt, at = list(lwt = c(100, 150)), vcov. = covariance, df = df)
  on_scale <- function(compared, type) list(
    means = numbers(confint(grid, type = type)),
    pairs = numbers(confint(pairs(compared, reverse = TRUE)))
  )
  list(link = on_scale(grid, "link"), response = on_scale(regrid(grid), "response"))
}

# From predict alone, by differences in each variable and then in each coefficient.
effects <- function(fit, covariance, type, lwt) {
  rows <- births
  if (!is.null(lwt)) rows$lwt <- lwt
  at_coefficients <- function(coefficients) {
    fit$coefficients <- coefficients
    average <- function(name, value) {
      rows[[name]] <- value
      mean(predict(fit, rows, type = if (inherits(fit, "glm")) type else "response"))
    }
    change <- function(name, from, to) average(name, to) - average(name, from)
    c(
      change("race", "1", "2"), change("race", "1", "3"),
      change("lwt", rows$lwt - 0.01, rows$lwt + 0.01) / 0.02, change("smoke", "0", "1")
    )
  }
  steps <- diag(1e-4 * sqrt(diag(covariance)))
  jacobian <- apply(steps, 2, function(step) {
    (at_coefficients(coef(fit) + step) - at_coefficients(coef(fit) - step)) / (2 * sum(step))
  })
  cbind(at_coefficients(coef(fit)), sqrt(diag(jacobian %*% covariance %*% t(jacobian))))
}

answers <- function(fit, covariance) {
  scaled <- !inherits(fit, "glm") || fit$family$family == "quasipoisson"
  found <- means_and_pairs(fit, covariance, if (scaled) df.residual(fit) else Inf)
  for (type in names(found)) {
    found[[type]]$effects <- effects(fit, covariance, type, NULL)
    found[[type]]$effects_at <- rbind(
      effects(fit, covariance, type, 100), effects(fit, covariance, type, 150)
    )
  }
  found
}
store("scales", list(
  classical = lapply(fits, function(fit) answers(fit, vcov(fit))),
  HC3 = lapply(fits[names(fits) != "quasi_poisson"], function(fit) answers(fit, vcovHC(fit, "HC3")))
))
