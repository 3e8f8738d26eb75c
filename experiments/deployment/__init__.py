"""What a deployed model's owner asks for beside accuracy: scores by class, alerts, and images to label."""
