"""The drop-in `TFBertTokenizer`, and the bridge to keras-hub."""
