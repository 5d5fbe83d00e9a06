// Work > C, on the thread's own stack again.
package main

/*
static volatile long sink;
__attribute__((noinline)) static void c_spin(void) { for (int i = 0; i < 9000000; i++) sink++; }
*/
import "C"

//export Work
func Work() { C.c_spin() }

func main() {}
