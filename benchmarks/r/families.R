# Each row's held-out log density from mgcv's default REML fit, or its quantile from qgam's.
formulas <- lapply(settings$formulas, as.formula)
formula <- if (length(formulas) > 1) formulas else formulas[[1]]

compute_log_density <- function(fit, rows) {
  y <- rows$y
  p <- predict(fit, rows, type = "response")
  eta <- predict(fit, rows)
  theta <- if (is.null(fit$family$getTheta)) NULL else fit$family$getTheta(TRUE)
  switch(settings$family,
    gaussian = dnorm(y, p[, 1], 1 / p[, 2], log = TRUE),
    gamma = dgamma(y, exp(-p[, 2]), scale = p[, 1] * exp(p[, 2]), log = TRUE),
    beta = dbeta(y, p * theta, (1 - p) * theta, log = TRUE),
    student_t = dt((y - p) / theta[2], theta[1], log = TRUE) - log(theta[2]),
    tweedie = ldTweedie(y, p, p = theta, phi = fit$sig2)[, 1],
    ordinal = log(p[cbind(seq_along(y), y)]),
    multinomial = log(p[cbind(seq_along(y), y + 1)]),
    zero_inflated_poisson = ifelse(
      y == 0, -exp(eta[, 2]),
      log(-expm1(-exp(eta[, 2]))) + dpois(y, exp(eta[, 1]), TRUE) - log(-expm1(-exp(eta[, 1])))
    ),
    sinh_arcsinh = {
      sigma <- exp(p[, 2])
      delta <- exp(p[, 4])
      z <- (y - p[, 1]) / (sigma * delta)
      angle <- delta * asinh(z) - p[, 3]
      dnorm(sinh(angle), log = TRUE) + log(cosh(angle) / sigma) - log1p(z^2) / 2
    }
  )
}

values <- numeric(nrow(data))
for (held_out in split(seq_len(nrow(data)), data$fold)) {
  training <- data[-held_out, ]
  if (settings$family == "quantile") {
    capture.output(fit <- qgam::qgam(formula, training, settings$q))
    values[held_out] <- predict(fit, data[held_out, ])
  } else {
    fit <- gam(formula, eval(parse(text = settings$peer)), training, method = "REML")
    values[held_out] <- compute_log_density(fit, data[held_out, ])
  }
}
values
