# One case of nlme_serial.json. Run by serial_cases.py, which supplies `data` and `settings`.
fit <- eval(parse(text = settings$call))
estimates <- summary(fit)$tTable
lapply(list(
  params = unname(estimates[, "Value"]),
  bse = unname(estimates[, "Std.Error"]),
  ar_params = unname(coef(fit$modelStruct$corStruct, unconstrained = FALSE)),
  scale = fit$sigma^2
), signif, 8)
