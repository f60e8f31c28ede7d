"""From a graph to a plan: simplify it, group what can be fused, and lower each group to a task."""
