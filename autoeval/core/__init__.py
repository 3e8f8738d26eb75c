"""What every layer needs: errors and warnings, atomic storage, compiling, devices and progress."""
