# Each row's predicted mean from mgcv's default REML fit to the other folds.
family <- switch(settings$family,
  gaussian = gaussian, binomial = binomial, poisson = poisson,
  gamma = function() Gamma(link = "log"), negative_binomial = nb
)
predicted <- numeric(nrow(data))
for (held_out in split(seq_len(nrow(data)), data$fold)) {
  fit <- gam(as.formula(settings$formula), family(), data[-held_out, ], method = "REML")
  predicted[held_out] <- predict(fit, data[held_out, ], type = "response")
}
predicted
