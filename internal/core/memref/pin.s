// This file lets pin.go declare functions without bodies.
