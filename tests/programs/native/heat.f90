! run > step, in a module > cell, which step contains.
module heat
  real(8), volatile :: warmth
contains
  subroutine step()
    call cell()
    warmth = 0
  contains
    subroutine cell()
      do i = 1, 1000000
        warmth = warmth + i
      end do
    end subroutine
  end subroutine
end module

subroutine run()
  use heat
  call step()
  warmth = 1
end subroutine
