"""From YAML to a checked plan. Each block's keys are declared beside the code they configure."""
