# The wall and the CPU time of one call, which reads `formula` and `data`.
formulas <- lapply(settings$formulas, as.formula)
formula <- if (length(formulas) > 1) formulas else formulas[[1]]
if (grepl("qgam", settings$call)) invisible(loadNamespace("qgam"))
times <- system.time(capture.output(fit <- eval(parse(text = settings$call))))
c(times[["elapsed"]], times[["user.self"]] + times[["sys.self"]])
