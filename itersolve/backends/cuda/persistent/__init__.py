"""The persistent mode: one kernel that holds the whole loop."""
