"""Programs whose derivative the user gives."""
