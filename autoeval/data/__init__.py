"""Images, labels, subjects and masks in memory."""
