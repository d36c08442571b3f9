"""All that people look at: tables, progress and the HTML report. The only user of rich."""
