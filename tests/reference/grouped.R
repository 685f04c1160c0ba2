# One case of grouped.json. Run by grouped_cases.py, which supplies `data` and `settings`.
formula <- as.formula(settings$formula)
rows <- unlist(settings$rows)
if (grepl("|", settings$formula, fixed = TRUE)) {
  control <- lme4::lmerControl("bobyqa", optCtrl = list(rhoend = 1e-9), calc.derivs = FALSE)
  fit <- suppressMessages(lme4::lmer(formula, data, REML = settings$reml, control = control))
  components <- as.data.frame(lme4::VarCorr(fit))
  result <- list(
    llf = as.numeric(logLik(fit)),
    params = unname(lme4::fixef(fit)),
    bse = unname(sqrt(diag(as.matrix(vcov(fit))))),
    deviations = sort(components$sdcor[is.na(components$var2)]),
    correlations = components$sdcor[!is.na(components$var2)],
    fitted = unname(fitted(fit)[rows])
  )
} else {
  group <- tail(all.vars(formula), 1)
  data[[group]] <- factor(data[[group]])
  setup <- suppressWarnings(gam(formula, data = data, fit = FALSE))
  if (grepl("xt", settings$formula)) {
    # With B-splines, the two penalized lines are an arbitrary rotation of the constant and the
    # centered slope, which mgcv's default basis gives. Undo it.
    basis <- setup$smooth[[2]]$Xb
    lines <- ncol(basis) - 1:0
    constant <- colMeans(basis)[lines]
    for (index in 1:2) {
      direction <- numeric(ncol(basis))
      direction[lines] <- if (index == 1) constant else rev(constant) * c(1, -1)
      setup$S[[2 + index]] <- diag(nlevels(data[[group]])) %x% tcrossprod(direction)
    }
  }
  fit <- gam(G = setup, method = "REML")
  prediction <- predict(fit, data[rows, ], se.fit = TRUE)
  result <- list(fitted = as.vector(prediction$fit), se = as.vector(prediction$se.fit))
}
lapply(result, function(values) I(signif(values, 7)))
