"""Fits a conversation's earlier turns to what the template can take."""
