! Spends 100 ms in a module's procedure.
module heat
contains
  subroutine relax()
    real :: start, now
    integer, volatile :: step
    call cpu_time(start)
    now = start
    do while (now < start + 0.1)
      do step = 1, 300000
      end do
      call cpu_time(now)
    end do
  end subroutine
end module

program plate
  use heat
  call relax()
end program
