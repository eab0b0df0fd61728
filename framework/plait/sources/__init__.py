"""From files and hub data sets to rows: exactly what the user meant, or a refusal."""
