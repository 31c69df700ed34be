"""Files in, frozen step objects out. Every alias and classic form ends here."""
