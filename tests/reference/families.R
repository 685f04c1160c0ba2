# One case of families.json. Run by family_cases.py, which supplies `data` and `settings`.
left <- c("y", rep("", length(settings$sides) - 1))
formulas <- lapply(paste(left, "~", settings$sides), as.formula)
fit <- gam(
  if (length(formulas) > 1) formulas else formulas[[1]], eval(parse(text = settings$family)), data,
  knots = settings$knots, method = "REML"
)
rows <- round(seq(1, nrow(data), length.out = 30))
predicted <- predict(fit, data[rows, ], se.fit = TRUE)
lapply(list(
  rows = rows - 1,
  linear = unname(as.matrix(predicted$fit)),
  se = unname(as.matrix(predicted$se.fit)),
  edf = sum(fit$edf)
), signif, 6)
