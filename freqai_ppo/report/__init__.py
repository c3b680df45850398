"""Results as text and as a page. The figures come from the parts below."""
