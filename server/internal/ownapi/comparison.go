package ownapi

// ForComparison returns an API that can only decide, to be compared with package access.
func ForComparison(policy *Policy) *API { return &API{options: Options{Policy: policy}} }
