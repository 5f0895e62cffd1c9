"""From the files that a spec names to arrays, labels and folds that every trial shares."""
