"""`enginemill package`: an engine in the form that a server or a device takes."""
