"""Results for people and for CI: terminal tables, one HTML page, and JUnit XML."""
