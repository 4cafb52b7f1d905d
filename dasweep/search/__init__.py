"""Search: Optuna studies, and the scheduler that turns their rounds into jobs."""
