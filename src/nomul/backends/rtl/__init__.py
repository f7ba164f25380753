"""A network as a register-transfer design, independent of the HDL. `design.plan_design` is the entry point."""
