// Package install builds the examples, outside the checkout, against a tree that was installed
// and then moved.
package install
