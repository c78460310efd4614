//! Planner hooks, costs, and the translation of plans and expressions into the engine.
