"""What every layer needs: the disk cache, checks of arguments, handles, interrupts, tables and plots."""
