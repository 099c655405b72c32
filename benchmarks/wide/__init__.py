"""Every format, op and command, through each interface, beside its obvious alternative."""
