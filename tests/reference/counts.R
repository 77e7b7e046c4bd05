source("tests/reference/common.R")
suppressMessages({library(MASS); library(car); library(sandwich)})

ships <- subset(dataset("ships"), service > 0)
ships[c("year", "period")] <- lapply(ships[c("year", "period")], factor)
quine <- dataset("quine")
cbpp <- transform(dataset("cbpp"), period = factor(period))
birthwt <- dataset("birthwt")
exact <- glm.control(epsilon = 1e-14, maxit = 100)
# Fitted twice, since glm takes its covariance from the weights of the last step but one.
fit_glm <- function(formula, family, data, ...) {
  arguments <- list(formula, family, data, control = exact, ...)
  do.call("glm", c(arguments, list(start = coef(do.call("glm", arguments)))))
}
summarise <- function(fit, clusters) {
  quasi <- startsWith(fit$family$family, "quasi")
  tests <- Anova(fit, test.statistic = if (quasi) "F" else "LR")
  lapply(list(
    coef = coef(fit), se = sqrt(diag(vcov(fit))), p = coef(summary(fit))[, 4],
    deviance = deviance(fit), null_deviance = fit$null.deviance, aic = AIC(fit),
    dispersion = summary(fit)$dispersion, fitted = fitted(fit), residuals = residuals(fit),
    anova = na.omit(tests[[ncol(tests)]])[TRUE], leverage = hatvalues(fit),
    studentized = rstandard(fit), cook = cooks.distance(fit),
    profile = suppressMessages(confint(fit)), HC3 = sqrt(diag(vcovHC(fit, "HC3"))),
    cluster = sqrt(diag(vcovCL(fit, clusters, type = "HC0")))
  ), unname)
}
damage <- incidents ~ type + year + period + offset(log(service))
absence <- glm.nb(Days ~ Eth + Sex + Age + Lrn, quine, control = glm.control(1e-12, 100))
smaller <- glm.nb(Days ~ Eth + Sex + Lrn, quine, control = glm.control(1e-12, 100))
herds <- cbind(incidence, size - incidence) ~ period

store("counts", list(
  poisson = summarise(fit_glm(damage, poisson, ships), ships$type),
  weighted = summarise(fit_glm(ftv ~ lwt + smoke, poisson, birthwt, weights = birthwt$ptl + 1), birthwt$age),
  quasi_poisson = summarise(fit_glm(damage, quasipoisson, ships), ships$type),
  quasi_logit = summarise(fit_glm(herds, quasibinomial, cbpp), cbpp$herd),
  probit = summarise(fit_glm(low ~ lwt + smoke, binomial("probit"), birthwt), birthwt$age),
  grouped_probit = summarise(fit_glm(herds, binomial("probit"), cbpp), cbpp$herd),
  negative_binomial = summarise(absence, quine$Age),
  theta_se = absence$SE.theta, theta = absence$theta,
  age_ratio = absence$twologlik - smaller$twologlik
))
