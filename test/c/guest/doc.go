// Package guest tests the C library as a guest in a program's process: its signals, threads, forks and exit.
package guest
