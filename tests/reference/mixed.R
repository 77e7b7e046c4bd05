source("tests/reference/common.R")
suppressMessages({
  library(lmerTest)
  library(emmeans)
})
emm_options(lmer.df = "satterthwaite")

# The cases of tests/support/mixed.py: the formula, the rows, and the factor that is compared.
with_factors <- function(data, names) {
  data[names] <- lapply(data[names], factor)
  data
}
cut <- function(data) data[(seq_len(nrow(data)) - 1) %% 7 > 0, ]
oats <- dataset("oats")
oxide <- with_factors(dataset("oxide"), c("Source", "Lot", "Wafer"))
sleep <- with_factors(dataset("sleepstudy"), "Subject")
sprays <- with_factors(dataset("orchardsprays"), c("rowpos", "colpos"))
weighted <- cut(oats)
weighted$w <- 1 + (seq_len(nrow(weighted)) - 1) %% 3
cases <- list(
  lost_plot = list(Y ~ V * N + (1 | B / V), oats[-1, ], "V"),
  incomplete_blocks = list(plates ~ detergent + (1 | block), dataset("detergent"), "detergent"),
  unequal_nests = list(Thickness ~ Source + (1 | Lot / Wafer), cut(oxide[-(1:3), ]), "Source"),
  slopes = list(Reaction ~ Days + (Days | Subject), sleep, NULL),
  independent_slopes = list(Reaction ~ Days + (Days || Subject), cut(sleep), NULL),
  repeated = list(distance ~ Sex * age + (age | Subject), cut(dataset("orthodont")), "Sex"),
  crossed = list(Y ~ V + (1 | B) + (1 | N), cut(oats), "V"),
  one_of_two_at_zero = list(log(decrease) ~ treatment + (1 | rowpos) + (1 | colpos), cut(sprays), "treatment"),
  weighted = list(Y ~ V + N + (1 | B / V), weighted, "N"),
  zero = list(breaks ~ tension + (1 | batch), cbind(dataset("warpbreaks"), batch = 0:53 %% 5), "tension")
)

exact <- lmerControl(
  optimizer = "bobyqa", optCtrl = list(rhoend = 1e-11), check.conv.singular = "ignore"
)
fit_of <- function(case, reml) {
  do.call(lmer, list(case[[1]], case[[2]], REML = reml, weights = case[[2]][["w"]], control = exact))
}
# The estimate, its standard error, its df and its interval.
numbers <- function(table) unname(as.matrix(table[, ncol(table) - 4:0]))

described <- function(fit) {
  table <- coef(summary(fit))
  effects <- as.data.frame(ranef(fit))
  by_grouping <- lapply(split(effects, effects$grpvar), function(some) {
    levels <- unique(as.character(some$grp))
    by_level <- function(values) matrix(values, length(levels))
    list(levels = levels, values = by_level(some$condval), sd = by_level(some$condsd))
  })
  list(
    coef = I(unname(table[, 1])), se = I(unname(table[, 2])), df = I(unname(table[, 3])),
    p = I(unname(table[, 5])), deviance = -2 * c(logLik(fit)), aic = AIC(fit), bic = BIC(fit),
    sigma = sigma(fit), variances = as.data.frame(VarCorr(fit)), random_effects = by_grouping,
    fitted = unname(fitted(fit)), population = unname(predict(fit, re.form = NA))
  )
}

compared <- function(fit, factor) {
  means <- suppressMessages(emmeans(fit, factor))
  pairs <- pairs(means, reverse = TRUE)
  list(means = numbers(confint(means)), pairs = numbers(confint(pairs)), p = I(summary(pairs)$p.value))
}

answers <- function(case) {
  fit <- fit_of(case, TRUE)
  tests <- function(type) {
    table <- anova(fit, type = type)
    lapply(list(df = table$NumDF, error_df = table$DenDF, statistic = table$F, p = table$Pr), I)
  }
  profile <- suppressWarnings(confint(fit, "theta_", oldNames = FALSE, quiet = TRUE))
  c(
    list(reml = described(fit), ml = described(fit_of(case, FALSE)), types = lapply(1:3, tests)),
    list(profile = list(names = rownames(profile), ends = unname(profile))),
    if (!is.null(case[[3]])) compared(fit, case[[3]])
  )
}
cells <- compared(fit_of(cases$lost_plot, TRUE), c("N", "V"))
store("mixed", c(lapply(cases, answers), list(cells_of_lost_plot = cells)))
