source("tests/reference/common.R")
suppressMessages({library(MASS); library(car); library(sandwich)})

birthwt <- dataset("birthwt")
birthwt$race <- factor(birthwt$race)
exact <- glm.control(epsilon = 1e-14, maxit = 100)
# Fitted twice, since glm takes its covariance from the weights of the last step but one.
logit <- function(formula, data, ...) {
  arguments <- list(formula, binomial, data, control = exact, ...)
  do.call("glm", c(arguments, list(start = coef(do.call("glm", arguments)))))
}
summarise <- function(fit) list(
  coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))), deviance = deviance(fit),
  null_deviance = fit$null.deviance, aic = AIC(fit), df_resid = df.residual(fit),
  residuals = unname(residuals(fit)), pearson = unname(residuals(fit, "pearson"))
)
fit <- logit(low ~ lwt + race * smoke, birthwt)
cells <- aggregate(cbind(yes = low, no = 1 - low) ~ race + smoke + ui, birthwt, sum)
link <- predict(fit, birthwt[1:5, ], se.fit = TRUE)
sums <- logit(low ~ lwt + C(race, sum) * smoke, birthwt)

store("logit", list(
  plain = summarise(fit), grouped = summarise(logit(cbind(yes, no) ~ race + smoke + ui, cells)),
  weighted = summarise(logit(low ~ lwt + smoke + offset(age / 10), birthwt, weights = birthwt$ftv + 1)),
  no_intercept = summarise(logit(low ~ 0 + lwt + smoke, birthwt)),
  profile = unname(suppressMessages(confint(fit))), link = unname(link$fit), link_se = unname(link$se.fit),
  anova = list(anova(fit)$Deviance[-1], Anova(fit)$LR, Anova(sums, type = 3)$LR),
  influence = lapply(list(
    leverage = hatvalues(fit), studentized = rstandard(fit), external = rstudent(fit), cook = cooks.distance(fit)
  ), unname),
  HC0 = unname(sqrt(diag(vcovHC(fit, "HC0")))), HC3 = unname(sqrt(diag(vcovHC(fit, "HC3")))),
  cluster = unname(sqrt(diag(vcovCL(fit, birthwt$age)))), vif = unname(suppressMessages(vif(fit))[, 1])
))
