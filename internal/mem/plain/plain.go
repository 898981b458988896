// Package plain tells which Go types can be copied as bytes to another address space.
package plain

import (
	"fmt"
	"reflect"
)

// Check returns an error if t holds anything but numbers and booleans.
func Check(t reflect.Type) error {
	return Walk(t, func(reflect.Type) error { return nil })
}

// Walk is Check that also passes the type of each number and boolean to leaf.
func Walk(t reflect.Type, leaf func(reflect.Type) error) error {
	switch kind := t.Kind(); {
	case kind == reflect.Array:
		return Walk(t.Elem(), leaf)
	case kind == reflect.Struct:
		for field := range t.Fields() {
			if err := Walk(field.Type, leaf); err != nil {
				return fmt.Errorf("field %s: %w", field.Name, err)
			}
		}
		return nil
	case kind > reflect.Complex128:
		return fmt.Errorf("%v points into Go's memory", t)
	}
	return leaf(t)
}
