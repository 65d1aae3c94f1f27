"""Clinics learn rules that tell malignant tumours from benign ones."""
