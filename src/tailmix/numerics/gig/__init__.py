"""The GIG integral, the inverse of its moment map, and draws."""
