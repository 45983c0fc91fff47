"""Tells a webhook, once, of each regression, failure and silence."""
