"""The truth editor: a local server that holds every rule, and a page that renders its responses."""
