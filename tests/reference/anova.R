source("tests/reference/common.R")
suppressMessages({library(car); library(emmeans); library(multcomp)})
options(contrasts = c("contr.sum", "contr.poly"))

designs <- list(
  plantgrowth = weight ~ group, warpbreaks = breaks ~ wool * tension, toothgrowth = len ~ supp * dose,
  npk = yield ~ block + N * P + K, orchardsprays = decrease ~ rowpos + colpos + treatment,
  oxide = Thickness ~ Lot / Wafer, oats = Y ~ B + V * N, detergent = plates ~ block + detergent,
  prestige = prestige ~ type * education + log(income)
)
compared <- c(
  plantgrowth = "group", warpbreaks = "tension", toothgrowth = "dose", npk = "N", orchardsprays = "treatment",
  oxide = "Lot", oats = "N", detergent = "detergent", prestige = "type"
)
factors <- function(name) {
  data <- na.omit(dataset(name))
  if (name == "prestige") return(data)
  for (column in all.vars(designs[[name]][[3]])) data[[column]] <- factor(data[[column]])
  data
}
rows <- function(table) {
  table <- table[rownames(table) != "(Intercept)", ]
  list(terms = I(rownames(table)), ss = table$`Sum Sq`, df = table$Df, p = table$`Pr(>F)`)
}
grid <- function(...) suppressMessages(emmeans(...))
intervals <- function(table) {
  table <- summary(table, infer = TRUE)
  value <- if (is.null(table$emmean)) table$estimate else table$emmean
  list(estimate = I(value), se = I(table$SE), df = I(table$df), p = I(table$p.value), lower = I(table$lower.CL))
}
analyse <- function(name, data) {
  fit <- lm(designs[[name]], data)
  means <- grid(fit, compared[[name]], data = data)
  list(
    types = list(rows(anova(fit)), rows(Anova(fit, type = 2)), rows(Anova(fit, type = 3))),
    means = intervals(means), pairs = intervals(pairs(means))
  )
}
each <- function(cut) sapply(names(designs), function(name) analyse(name, cut(factors(name))), simplify = FALSE)

warp <- factors("warpbreaks")[-seq(1, 54, by = 7), ]
warp_fit <- lm(breaks ~ wool * tension, warp)
strata <- function(fit) {
  table <- do.call(rbind, unname(lapply(summary(fit), `[[`, 1)))
  tested <- !is.na(table$`F value`)
  list(terms = I(trimws(rownames(table)[tested])), statistic = table$`F value`[tested], p = table$`Pr(>F)`[tested])
}
oats <- factors("oats")
split <- aov(Y ~ V * N + Error(B / V), oats)
set.seed(1)
dunnett <- glht(lm(decrease ~ rowpos + colpos + treatment, factors("orchardsprays")), mcp(treatment = "Dunnett"))
welch <- oneway.test(breaks ~ tension, warp)

store("anova", list(
  whole = each(identity), cut = each(function(data) data[-seq(1, nrow(data), by = 7), ]),
  by = intervals(pairs(grid(warp_fit, "tension", by = "wool"))),
  robust = lapply(2:3, function(type) tail(Anova(warp_fit, type = type, white.adjust = "hc3")$F, 4)[1:3]),
  split_plot = strata(split), confounded = strata(aov(yield ~ N * P * K + Error(block), factors("npk"))),
  split_means = intervals(grid(split, "V")), split_pairs = intervals(pairs(grid(split, "V", by = "N"))),
  subplot_pairs = intervals(pairs(grid(split, "N"))),
  dunnett = as.vector(summary(dunnett, test = adjusted(abseps = 1e-5, maxpts = 1e6))$test$pvalues),
  polynomial = intervals(contrast(grid(lm(Y ~ B + V * N, oats), "N"), "poly")),
  levene = leveneTest(warp_fit)$`F value`[1], welch = c(welch$statistic, welch$parameter, welch$p.value)
))
