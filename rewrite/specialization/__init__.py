"""The pass that prunes, promotes and folds specializations."""
