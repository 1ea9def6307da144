"""What all parts share: graph helpers, ragged rows, files, stored configs and exporting."""
