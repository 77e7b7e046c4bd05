source("tests/reference/common.R")

prestige <- dataset("prestige")
birthwt <- dataset("birthwt")
fit <- lm(prestige ~ education + income + women, prestige)
risk <- glm(low ~ age + lwt + smoke, binomial, birthwt, control = list(epsilon = 1e-14))
# The height at each distinct x.
smoothed <- function(x, y, span = 2 / 3) {
  curve <- lowess(x, y, f = span, iter = 0, delta = 0)
  unname(cbind(curve$x, curve$y)[!duplicated(curve$x), ])
}

store("plots", list(
  residuals = smoothed(fitted(fit), residuals(fit)),
  spread = smoothed(fitted(fit), sqrt(abs(rstandard(fit)))),
  partial = smoothed(prestige$income, residuals(fit, "partial")[, "income"], 0.3),
  tied = smoothed(birthwt$age, residuals(risk, "pearson")),
  logit_partial = unname(residuals(risk, "partial")[, "lwt"]),
  wilson = as.vector(prop.test(30, 74, correct = FALSE)$conf.int)
))
