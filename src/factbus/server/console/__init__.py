"""The frame of the web console: sessions, forms, rendering and shared templates. The pages are in the features."""
