"""The public objects: models, estimators and the on-device learner."""
