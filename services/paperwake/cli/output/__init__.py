"""Progress bars and text formatting of reports."""
