"""What the log says happened: timelines, versions and citations."""
