"""The code that is timed, one module a library. Each function takes the data folder, and gives a Feed or Figures."""
