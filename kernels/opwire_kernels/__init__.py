"""The engine, which checks, plans and runs programs, and the back ends that it runs them on."""
