# One case of mgcv.json. Run by make.py, which supplies `data` and `settings`.
family <- switch(settings$family,
  gaussian = gaussian(), binomial = binomial(), poisson = poisson(),
  gamma = Gamma(link = "log"), negative_binomial = nb()
)
data$prior_weight <- if (is.null(settings$weights)) 1 else data[[settings$weights]]

# At its default tolerances mgcv can stop 3e-3 standard deviations from the optimum.
fit <- gam(
  as.formula(settings$formula), family, data,
  weights = prior_weight, knots = settings$knots,
  method = c(reml = "REML", gcv = "GCV.Cp")[[settings$method]],
  control = gam.control(mgcv.tol = 1e-11, newton = list(conv.tol = 1e-11))
)
# This tolerance can trigger a step-failure warning at the optimum, so check the gradient.
stopifnot(abs(as.numeric(fit$outer.info$grad)) < 1e-5)

rows <- round(seq(1, nrow(data), length.out = 30))
lapply(list(
  rows = rows - 1,
  linear = unname(fit$linear.predictors[rows]),
  linear_sd = sd(fit$linear.predictors),
  response_sd = sd(fit$y),
  mean_se = as.vector(predict(fit, data[rows, ], type = "response", se.fit = TRUE)$se.fit),
  edf = sum(fit$edf),
  scale = fit$sig2,
  alpha = if (settings$family == "negative_binomial") 1 / fit$family$getTheta(TRUE) else NA_real_
), signif, 8)
